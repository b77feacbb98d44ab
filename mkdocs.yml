site_name: mrfjax
site_description: Contextual image segmentation in Python and JAX
strict: true
# Plain .html links work from a folder, with no server.
use_directory_urls: false

theme:
  name: material
  font: false
  palette:
    primary: blue grey
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]

hooks: [scripts/site_pages.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, mrfjax]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            extensions: [scripts/site_signatures.py]
            filters: ["!^_"]
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/energy.md
      - tutorials/brain.md
      - tutorials/strokes.md
      - tutorials/sweep.md
  - Segmenting:
      - brain.md
      - segmenting.md
      - cutting.md
      - refining.md
      - icpc.md
      - command-line.md
      - files.md
  - Energies and solvers:
      - energies.md
      - solvers.md
      - graphs.md
      - learning.md
  - Experiments:
      - notebooks.md
      - sweeps.md
      - devices.md
      - papers.md
      - benchmarks.md
  - Reference:
      - api.md
      - reference/energies.md
      - reference/solvers.md
      - reference/learning.md
      - reference/segmentation.md
      - reference/icpc.md
      - reference/io.md
      - reference/metrics.md
      - reference/phantoms.md
      - reference/plots.md
  - Developing:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
