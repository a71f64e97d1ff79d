"""Draw the manual's pictures again, by running the examples that save them."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

DOCS = Path(__file__).parents[1] / "docs"

for page in sorted(DOCS.glob("*.md")):
    code = "".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
    if ".savefig(" in code:
        with TemporaryDirectory() as folder, chdir(folder):
            exec(compile(code, page.name, "exec"), {})
            for picture in Path(folder).glob("*.png"):
                shutil.copy(picture, DOCS / "img")
