- id: tokparity
  name: tokparity
  description: Check the model's tokenizer files on the quick profile.
  entry: tokparity check --profile quick --out .tokparity
  args: [.]
  language: python
  pass_filenames: false
  files: (^|/)(models\.yaml|[^/]*(config|token|template|vocab|merges|piece|spm)[^/]*\.(json|jinja|txt|model)|[^/]*\.(gguf|jinja))$
