views:
  rna: {path: rna.tsv, encoder_options: {width: 8}}
  methylation: {path: methylation.tsv, encoder: mlp, encoder_options: {hidden: [8]}}
clinical: clinical.tsv
confounds: [site]
model: {n_dlvs: 2}
mlflow: false
train: {epochs: 30, learning_rate: 0.01}
