views:
  rna: {path: rna.tsv, counts: true}
  methylation: methylation.tsv
clinical: clinical.tsv
confounds: [site, age]
model: {n_dlvs: 2, encoder_options: {width: 8}}
mlflow: false
