# Writes this folder's files, which hold made-up values in the layouts of the real downloads.
library(data.table)

setClass("MAF", slots = c(data = "data.table", maf.silent = "data.table"))
calls <- function(genes, class, patients) data.table(
  Hugo_Symbol = genes, Variant_Classification = factor(class), Start_Position = seq_along(genes),
  Tumor_Sample_Barcode = factor(patients), Protein_Change = "", unused = NA
)
saveRDS(new("MAF",
  data = calls(c("TP53", "CDH1"), "Missense_Mutation", c("TCGA-BB-0002", "TCGA-AA-0001")),
  maf.silent = calls("TP53", "Silent", "TCGA-BB-0003")
), "BRCA.RDs")

exprBC <- matrix(1:6 / 2, 3, dimnames = list(c("ESR1", "TP53", "MKI67"), c("F1", "F2")))
save(exprBC, file = "exprBC.rda", compress = "xz")
samplesBC <- data.frame(title = c("F1", "F2"), er_status = c(1L, NA), pam50_subtype = c("LumA", NA))
save(samplesBC, file = "samplesBC.rda", compress = "bzip2")

setClass("SimpleList", slots = c(listData = "list"))
setClass("DataFrame", contains = "SimpleList", slots = c(rownames = "character"))
setClass("SimpleAssays", slots = c(data = "SimpleList"))
setClass("Shallow", slots = c(.xData = "ANY"))
setClass("Experiment", slots = c(assays = "ANY", colData = "DataFrame", NAMES = "character"))
setClass("Cohort", slots = c(ExperimentList = "SimpleList", colData = "DataFrame"))
patients <- sprintf("TCGA-OR-A5J%d", 1:3)
values <- matrix(1:6, 2, dimnames = list(c("TP53", "MEN1"), paste0(patients, "-01A-11R-A29S-07")))
assay <- new("SimpleList", listData = list(unname(values)))
experiment <- function(assays) new("Experiment",
  assays = assays, colData = new("DataFrame", rownames = colnames(values)), NAMES = rownames(values)
)
old <- experiment(structure(new("Shallow"), .xData = list2env(list(".->data" = assay))))
recent <- experiment(new("SimpleAssays", data = assay))
miniACC <- new("Cohort",
  ExperimentList = new("SimpleList", listData = list(
    RNASeq2GeneNorm = old, gistict = recent, RPPAArray = old, Mutations = values, miRNASeqGene = old
  )),
  colData = new("DataFrame", rownames = patients, listData = list(
    patientID = patients, days_to_death = c(10L, NA, 30L), race = c("white", NA, "asian")
  ))
)
save(miniACC, file = "miniACC.RData")
