- id: tokparity
  name: tokparity
  description: Check the model's tokenizer files on the quick profile.
  entry: tokparity check --profile quick --out .tokparity
  args: [.]
  language: python
  pass_filenames: false
  # Deleted files are never matched, and a consumer's config may have any name.
  always_run: true
