site_name: suffice
site_description: Bayesian models of big tables, sampled from their sufficient statistics
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
nav:
  - index.md
  - tutorial.md
  - Tasks:
      - data.md
      - groups.md
      - smooths.md
      - responses.md
      - survival.md
      - robust.md
      - diagnostics.md
      - checks.md
      - analysis.md
      - cells.md
      - stan.md
  - Reference:
      - formulas.md
      - families.md
      - priors.md
      - programs.md
      - coming-from.md
      - command.md
      - files.md
      - formats.md
      - dialects.md
      - dist.md
      - limits.md
      - api.md
  - Explanation: [collapsing.md, surrogate.md, benchmarks.md, architecture.md, extending.md]
