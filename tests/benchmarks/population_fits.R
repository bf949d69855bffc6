# Fit one model to each CSV file in a folder: Rscript population_fits.R FOLDER
suppressMessages(library(nlmixr2))

oral <- function() {
  ini({ tka <- 0; tcl <- 0; tv <- 3; eta.ka ~ 0.4; eta.cl ~ 0.1; eta.v ~ 0.1; residual <- 1 })
  model({
    ka <- exp(tka + eta.ka); cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v)
    linCmt() ~ add(residual)
  })
}
bolus <- function() {
  ini({ tcl <- -5; tv <- 0; eta.cl ~ 0.2; eta.v ~ 0.2; residual <- 3 })
  model({ cl <- exp(tcl + eta.cl); v <- exp(tv + eta.v); linCmt() ~ add(residual) })
}
models <- suppressMessages(list(
  warfarin = ini(oral, tka = -0.5, tcl = -2, tv = 2),
  theo_md = ini(oral, tka = 0.4, tcl = 1, tv = 3.5),
  acop = ini(oral, tka = 0.8, tcl = 3.7, tv = 6.1),
  pheno_sd = bolus
))

folder <- commandArgs(TRUE)[1]
estimates <- lapply(list.files(folder, "-.*[.]csv$"), function(file) {
  name <- strsplit(sub("[.]csv$", "", file), "-")[[1]]
  control <- list(print = 0, covMethod = "", calcTables = FALSE)
  data <- read.csv(file.path(folder, file))
  fit <- suppressMessages(suppressWarnings(nlmixr2(models[[name[1]]], data, "focei", control)))
  data.frame(
    study = name[1], table = name[2],
    cl = exp(fit$theta[["tcl"]]), v = exp(fit$theta[["tv"]]),
    sd_cl = sqrt(fit$omega["eta.cl", "eta.cl"]), sd_v = sqrt(fit$omega["eta.v", "eta.v"]),
    residual = fit$theta[["residual"]]
  )
})
write.csv(do.call(rbind, estimates), file.path(folder, "estimates.csv"), row.names = FALSE)
