# `python3 dev.py docs` builds the manual into site/. It loads nothing from other hosts.
site_name: Surefoot
site_description: LLM agents that can be left alone with money and real systems
use_directory_urls: false # So that the pages can also be opened as files.
hooks: [docs/site_examples.py, docs/site_reference.py]
extra_css: [site.css]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # It would come from a CDN. Pygments colours the code instead.
  navigation_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # The source is only read, so no extra has to be installed.
            docstring_options: { warnings: false } # Types are in the signatures, and keywords often in a TypedDict.
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            overloads_only: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 110

markdown_extensions:
  - toc: { permalink: "#" }
  - codehilite: { noclasses: true, guess_lang: false, nobackground: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - tutorial.md
  - Guides:
      - paying-safely.md
      - adapters.md
      - open-run.md
      - web-app.md
      - tenants.md
      - deploys.md
      - untrusted-text.md
      - workers.md
      - batch-jobs.md
      - evaluations.md
      - fleet.md
      - processes.md
      - migrating.md
  - Building an agent:
      - agents.md
      - tools.md
      - models.md
      - local-models.md
      - memory.md
      - long-runs.md
      - mcp.md
      - strategies.md
      - skills.md
      - testing.md
  - The guarantees:
      - budget.md
      - limits.md
      - durability.md
      - controls.md
      - guardrails.md
  - Running it:
      - command-line.md
      - viewer.md
      - server.md
      - journal.md
      - temporal.md
      - tracing.md
  - Reference:
      - api.md
      - performance.md
      - architecture.md
      - simulation.md
