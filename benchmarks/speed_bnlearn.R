# Runs one job of speed.py in R bnlearn. Prints the best time in seconds, then the answer.
# Usage: Rscript speed_bnlearn.R climb|parameters|sample NETWORK.bif FOLDER ROWS COLUMN
suppressMessages(library(bnlearn))
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
truth <- read.bif(arguments[2])
n <- as.integer(arguments[4])
column <- arguments[5]

# The folder has the columns' names, and their level numbers at one byte each.
read_rows <- function(folder) {
  codes <- file(file.path(folder, "codes"), "rb")
  on.exit(close(codes))
  as.data.frame(sapply(readLines(file.path(folder, "names")), simplify = FALSE, function(name) {
    labels <- dimnames(truth[[name]]$prob)[[1]]
    structure(readBin(codes, "integer", n, size = 1) + 1L, levels = labels, class = "factor")
  }))
}

timed <- function(work) {
  times <- c()
  while (length(times) < 5 && sum(times) < 1) {
    times <- c(times, system.time(result <- work())[["elapsed"]])
  }
  cat(min(times), "\n")
  result
}

if (job == "sample") {
  drawn <- timed(function() rbn(truth, n))
  cat(prop.table(table(drawn[[column]])), sep = "\n")
} else if (job == "climb") {
  rows <- read_rows(arguments[3])
  found <- arcs(timed(function() hc(rows, score = "bic")))
  cat(paste(found[, "from"], found[, "to"]), sep = "\n")
} else {
  rows <- read_rows(arguments[3])
  graph <- bn.net(truth)
  shares <- timed(function() bn.fit(graph, rows))[[column]]$prob
  cells <- sapply(head(rows, 1000)[names(dimnames(shares))], as.integer)
  cat(sprintf("%.15g", shares[cells]), sep = "\n")
}
