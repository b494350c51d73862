# H&E and RNA at 1,193 spots of HER2-positive breast tumours (Andersson et al., Nature
# Communications 12:6012, 2021; github.com/almaan/her2st). Each section has three files, and `*`
# stands for its name. B4 is from one patient, and C2 to C6 from another.
#
#   dlvpm download her2st
#   dlvpm run jobs/her2st.yaml --out runs/her2st
views:
  rna: {path: "$DLVPM_REFERENCE_DATA/her2st/*_counts.tsv.gz", top_variance: 2000}
  histology:
    spots: $DLVPM_REFERENCE_DATA/her2st/*_spots.tsv
    image: $DLVPM_REFERENCE_DATA/her2st/*.jpg
    mpp: 0.69
    twins: false
# With B4 among so few sections, the leading DLVs would only tell the two patients apart.
cohort: {filters: {section: [C2, C3, C4, C5, C6]}}
split: {by: section, test_levels: [C5, C6]}
