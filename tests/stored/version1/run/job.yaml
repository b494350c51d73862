views:
  rna:
    encoder_options:
      width: 8
    path: /cohort/rna.tsv
  methylation:
    encoder: mlp
    encoder_options:
      hidden:
      - 8
    path: /cohort/methylation.tsv
confounds:
- column: site
model:
  n_dlvs: 2
train:
  epochs: 30
  learning_rate: 0.01
clinical:
  path: /cohort/clinical.tsv
mlflow: false
