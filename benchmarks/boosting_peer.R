# Boost under one weight vector with mboost, or gamboostLSS for a beta response. Run by boosting_peer.py.
# The folder holds job.json, data.csv and, for a map, laplacian.csv; the result is written there too.
setwd(commandArgs(trailingOnly = TRUE)[1])
job <- jsonlite::fromJSON("job.json")
is_beta <- job$family == "BetaLSS()"
options(warn = -1)  # about centring, which qsim has done
suppressMessages(library(if (is_beta) "gamboostLSS" else "mboost", character.only = TRUE))

table <- read.csv("data.csv", stringsAsFactors = TRUE)
if (file.exists("laplacian.csv")) {
  spectrum <- eigen(as.matrix(read.csv("laplacian.csv", header = FALSE)), symmetric = TRUE)
  positive <- spectrum$values > 1e-9
  map_basis <- (spectrum$vectors[, positive] %*% diag(spectrum$values[positive]^-0.5))[table$region, ]
}
formula <- reformulate(job$learners, "y")
family <- eval(str2lang(job$family))
control <- boost_control(mstop = 1, risk = if (all(table$weight > 0)) "inbag" else "oobag")

cpu <- function(work) sum(system.time(work)[c("user.self", "sys.self")])
setup <- cpu(fit <- if (is_beta) {
  gamboostLSS(formula, data = table, families = family, weights = table$weight, control = control)
} else {
  gamboost(formula, data = table, family = family, weights = table$weight, control = control)
})
path <- cpu(mstop(fit) <- job$iterations)

# One entry per update, from 0; a beta fit alternates between its mean and its precision.
chosen <- as.vector(if (is_beta) do.call(rbind, selected(fit)) else selected(fit)) - 1
result <- list(setup = setup, per_iteration = path / (job$iterations - 1), chosen = chosen)
jsonlite::write_json(result, "result.json", auto_unbox = TRUE, digits = NA)
