# TCGA adrenocortical carcinoma (Zheng et al., Cancer Cell 2016): 92 patients, of whom only 43
# have all five views. The tables are miniACC from Bioconductor's MultiAssayExperiment, with
# features in rows and aliquot barcodes that differ between views. acc_h5mu.yaml gives the same
# result from one MuData file. No gene is mutated in two patients, so snv cannot generalise here.
#
# Paths start at this file's folder. For data elsewhere, edit them or use --set views.rna.path=FILE.
views:
  rna: {path: ../../shared/data/tcga_acc_mini/RNASeq2GeneNorm.tsv.gz, log: true}
  mirna: {path: ../../shared/data/tcga_acc_mini/miRNASeqGene.tsv.gz, log: true}
  cnv: {path: ../../shared/data/tcga_acc_mini/gistict.tsv.gz}
  protein: {path: ../../shared/data/tcga_acc_mini/RPPAArray.tsv.gz}
  snv: {path: ../../shared/data/tcga_acc_mini/Mutations.tsv.gz}
clinical: {path: ../../shared/data/tcga_acc_mini/clinical.tsv.gz}
model: {n_dlvs: 2}
# A test set of 18 patients says little, so every patient is also tested in turn.
cross_validation: {folds: 5, repeats: 2}
