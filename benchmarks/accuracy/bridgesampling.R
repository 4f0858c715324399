# Runs R's bridgesampling on the draws in a file. The density is asked of the parent process, over two
# pipes, so that every method sees exactly the same function.
suppressMessages({ library(bridgesampling); library(coda) })
arguments <- commandArgs(TRUE)
ask <- file(arguments[1], "wb", raw = TRUE)
answer <- file(arguments[2], "rb", raw = TRUE)
log_density <- function(x, data) {
  writeBin(c(0, as.numeric(x)), ask); flush(ask)
  readBin(answer, "double", 1)
}
repeat {
  header <- readBin(answer, "double", 5)
  if (length(header) < 5) break
  chains <- header[1]; draws <- header[2]; size <- header[3]
  names <- paste0("x", seq_len(size))
  samples <- mcmc.list(lapply(seq_len(chains), function(chain) {
    mcmc(matrix(readBin(answer, "double", draws * size), draws, size, byrow = TRUE, dimnames = list(NULL, names)))
  }))
  set.seed(header[5])
  started <- proc.time()[["user.self"]]
  estimate <- tryCatch(
    suppressWarnings(bridge_sampler(
      samples, log_posterior = log_density, data = NULL, method = c("normal", "warp3")[header[4]], silent = TRUE,
      lb = setNames(rep(-Inf, size), names), ub = setNames(rep(Inf, size), names)
    )$logml),
    error = function(error) NA_real_
  )
  writeBin(c(1, estimate, proc.time()[["user.self"]] - started), ask); flush(ask)
}
