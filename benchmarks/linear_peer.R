# Print quantreg's CPU seconds per bootstrap refit. Run by suite_peers.py, with: FILE FORMULA TAU REFITS
words <- commandArgs(trailingOnly = TRUE)
options(warn = -1)  # about solutions that are not unique
suppressMessages(library(quantreg))

table <- read.csv(words[1])
x <- model.matrix(as.formula(words[2]), table)
refits <- as.integer(words[4])
# The simplex method for small problems, and an interior point method with preprocessing for large ones.
method <- if (nrow(x) <= 5000) "br" else "pfn"
time <- system.time(for (refit in seq_len(refits)) {
  rows <- sample.int(nrow(x), replace = TRUE)
  rq.fit(x[rows, ], table$y[rows], tau = as.numeric(words[3]), method = method)
})
cat(sum(time[c("user.self", "sys.self")]) / refits)
