# The peer of benchmarks.groups. Prints CPU seconds, and each estimate with its standard error.
# Rscript glmmtmb.R TABLE.csv FORMULA FAMILY
suppressMessages(library(glmmTMB))
given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(given[1])
rows$row <- seq_len(nrow(rows))
fit <- glmmTMB(as.formula(given[2]), data = rows, family = given[3])
estimates <- fit$sdr$par.fixed
errors <- sqrt(diag(fit$sdr$cov.fixed))
cat(sum(proc.time()[1:2]), "\n")
write.table(cbind(names(estimates), estimates, errors), quote = FALSE, row.names = FALSE, col.names = FALSE)
