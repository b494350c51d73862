views:
  rna:
    counts: true
    path: /tmp/cohort/rna.tsv
  methylation:
    path: /tmp/cohort/methylation.tsv
confounds:
- column: site
- column: age
model:
  encoder_options:
    width: 8
  n_dlvs: 2
clinical:
  path: /tmp/cohort/clinical.tsv
mlflow: false
