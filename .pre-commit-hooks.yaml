# Give it what to scan as `args`: a config, a script, or a dataset with --model.
- id: audit
  name: audit the training data
  description: Fails if the data is not fit to train the model on.
  entry: audit scan
  language: python
  pass_filenames: false
  files: \.(jsonl?|csv|tsv|parquet|arrow|txt|gz|zst|ya?ml|sh|sbatch|slurm|jinja)$
