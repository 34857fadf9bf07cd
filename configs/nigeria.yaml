# Childhood stunting in Nigeria: the application of Rappl et al., by NBPSS and by tuned boosting.
#
#   qsim fit configs/nigeria.yaml --data nigeria.raw --map DHSREGEN37=nigeria37.bnd --out results/nigeria
#   qsim report results/nigeria/nbpss results/nigeria/boosting
#
# The data are the 2013 Demographic and Health Survey, which the DHS Program gives out after registration.
# The columns are named as in the authors' prepared file (GitHub, arappl/Nigeria): `stunting` is the
# height-for-age score in hundredths, and the columns between the four curves and the map are 0 or 1.
# docs/tutorial.md runs this file on simulated data.

formula: >
  stunting ~ s(cage) + s(mbmi) + s(mage) + s(edupartner)
  + csexFemale + ctwintwin + cbirthorder1..cbirthorder5
  + munemployedunemployed + mresidenceUrban
  + electricityyes + radioyes + televisionyes + refrigeratoryes
  + bicycleyes + motorcycleyes + caryes
  + mrf(DHSREGEN37)
tau: [0.05, 0.1, 0.5]

methods:
  - name: nbpss
    preset: paper
    alpha: 0.1
    c: 0.1
  - name: boosting
    preset: paper
    nu: 0.25
    map_df: 4
    dummy_intercept: true
    max_mstop: 400000
