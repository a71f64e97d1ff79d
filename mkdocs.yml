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
  - Models: [formulas.md, smooths.md, responses.md, survival.md, programs.md, families.md, coming-from.md]
  - Data: [data.md, cells.md, dialects.md, collapsing.md, surrogate.md, groups.md]
  - Results: [diagnostics.md, robust.md, analysis.md, checks.md, stan.md]
  - Reference: [dist.md, limits.md, api.md, benchmarks.md]
  - Contributing: [architecture.md, extending.md]
