# Writes survival.csv (generated data) and survival.json (coxph's coefficients, with their errors).
# Run it in this folder, with survival installed.
library(survival)
set.seed(5)
n <- 2500
d <- data.frame(x = round(rnorm(n), 2), arm = rbinom(n, 1, 0.5), f = sample(c("p", "q"), n, TRUE), g = sample(40, n, TRUE))
life <- 10 * (rexp(n) / exp(0.5 * d$x + 0.6 * d$arm + rnorm(40, 0, 0.4)[d$g]))^ifelse(d$f == "p", 0.6, 1.2)
end <- runif(n, 2, 30)
d$t <- round(pmin(life, end), 4) + 1e-4
d$c <- as.integer(life > end)
d$entry <- round(runif(n) * (runif(n) < 0.5) * 4, 2)
d$month <- pmin(ceiling(life / 2), ceiling(end / 2))
d$open <- as.integer(ceiling(life / 2) > ceiling(end / 2))
write.csv(d, "survival.csv", row.names = FALSE, quote = FALSE)
d$event <- 1 - d$c
split <- survSplit(Surv(t, event) ~ ., d, cut = c(3, 8), episode = "period")
fits <- list(
  plain = coxph(Surv(t, event) ~ x + arm, d),
  strata = coxph(Surv(t, event) ~ x + arm + strata(f), d),
  late = coxph(Surv(entry, t, event) ~ x + arm, d[d$t > d$entry, ]),
  frailty = coxph(Surv(t, event) ~ x + arm + frailty(g, distribution = "gaussian"), d),
  ties = coxph(Surv(month, 1 - open) ~ x + arm, d, ties = "efron"),
  changing = coxph(Surv(tstart, t, event) ~ arm + x:factor(period), split)
)
numbers <- function(x) sprintf("[%s]", paste(signif(x, 5), collapse = ", "))
entry <- function(name, mean, sd) sprintf('"%s": {"mean": %s, "sd": %s}', name, numbers(mean), numbers(sd))
lines <- sapply(names(fits), function(name) entry(name, coef(fits[[name]]), sqrt(diag(vcov(fits[[name]])))))
curve <- summary(survfit(fits$plain, data.frame(x = 0.5, arm = 1)), times = c(2, 5, 10))
writeLines(c("{", paste(c(lines, entry("curve", curve$surv, curve$std.err)), collapse = ",\n"), "}"), "survival.json")
