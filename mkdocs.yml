site_name: vrkernels
site_description: Fused kernels for visual reasoning, behind thin PyTorch modules
site_dir: build/site
strict: true
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }
theme: { name: readthedocs, highlightjs: false }
markdown_extensions: [fenced_code, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 2
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options: { warnings: false }
nav:
  - index.md
  - tutorial.md
  - Kernels: [operators.md, backends.md, graph-attention.md, knowledge-graphs.md, speed.md, benchmarks.md, gpu.md, migrating.md, export.md]
  - The zoo: [python.md, own-data.md, own-knowledge-graph.md, training.md, data.md, models.md, soft-paths.md, reproducing.md, adding-a-model.md]
  - Reference: [reference/vrkernels.md, reference/python_models.md]
  - The project: [compatibility.md, platforms.md, architecture.md]
