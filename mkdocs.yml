site_name: glmfast
site_description: Fast generalized linear models that never return an impossible mean
site_dir: build/site
use_directory_urls: false  # so that the site opens from a folder, with no server
exclude_docs: |
  *.py
  __pycache__/
watch: [glmfast, examples, CHANGELOG.md]
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]

extra_css: [site.css]

markdown_extensions:
  - admonition
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_", "!^record$"]
            merge_init_into_class: true
            separate_signature: true
            line_length: 110
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - getting-started.md
      - From statsmodels, R or scikit-learn: migrating.md
      - examples.md
      - speed.md
      - changelog.md
  - Guides:
      - Fit a model:
          - formulas.md
          - fitting.md
          - families.md
          - ranges.md
      - Extend it:
          - absorbed.md
          - mixed.md
          - smooth.md
          - Categories, zeros and dispersion: several.md
          - penalties.md
          - bayes.md
          - custom.md
      - Interpret and check it:
          - inference.md
          - effects.md
          - plots.md
          - validation.md
      - Scale up:
          - Data larger than memory: scale.md
          - many.md
      - Deploy it:
          - saving.md
          - deploying.md
          - sklearn.md
  - API:
      - api/fitting.md
      - api/fit.md
      - api/results.md
      - api/penalties.md
      - api/bayes.md
      - api/families.md
      - api/links.md
      - api/sklearn.md
      - api/plots.md
      - api/errors.md
  - Development:
      - building.md
      - architecture.md
