# Writes series.csv (generated data) and series.json (glmmTMB's estimates, with their errors).
# Run it in this folder, with glmmTMB installed.
library(glmmTMB)
set.seed(8)
days <- 300
d <- data.frame(day = rep(seq_len(days), each = 4), x = round(rnorm(4 * days), 2), all = factor(1))
eta <- 1.5 + 0.3 * d$x + arima.sim(list(ar = 0.7), days, sd = 0.35)[d$day]
d$poisson <- rpois(nrow(d), exp(eta))
d$negbinomial <- rnbinom(nrow(d), mu = exp(eta), size = 6)
write.csv(d[names(d) != "all"], "series.csv", row.names = FALSE, quote = FALSE)
d$day <- factor(d$day)
numbers <- function(x) sprintf("[%s]", paste(signif(x, 5), collapse = ", "))
families <- list(poisson = poisson, negbinomial = nbinom2)
lines <- sapply(names(families), function(name) {
  d$y <- d[[name]]
  m <- glmmTMB(y ~ x + ar1(0 + day | all), d, family = families[[name]])
  spread <- VarCorr(m)$cond$all
  estimates <- c(fixef(m)$cond, attr(spread, "stddev")[1], attr(spread, "correlation")[1, 2])
  p <- predict(m, se.fit = TRUE)
  sprintf('"%s": {"estimates": %s, "mean": %s, "sd": %s}', name, numbers(estimates), numbers(p$fit[1:60]), numbers(p$se.fit[1:60]))
})
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "series.json")
