# These are the environment's own tools, from the `dev` extra, so they agree with `.ci/run`.
repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types: [python] }
      - { id: ruff-format, name: ruff format, entry: ruff format, language: system, types: [python] }
      - { id: clang-format, name: clang-format, entry: clang-format -i, language: system, files: ^csrc/ }
