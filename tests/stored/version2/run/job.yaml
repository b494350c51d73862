views:
  rna:
    counts: true
    path: /cohort/rna.tsv
  methylation:
    path: /cohort/methylation.tsv
confounds:
- column: site
- column: age
model:
  encoder_options:
    width: 8
  n_dlvs: 2
  blend: 0.5
train:
  epochs: 5
clinical:
  path: /cohort/clinical.tsv
mlflow: false
