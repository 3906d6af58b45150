# Writes table.csv, of simulated rows, and answers.json, mgcv's fits to it. Run it in this folder.
library(mgcv)
set.seed(19)
n <- 300
table <- data.frame(x = round(runif(n), 4), z = round(rexp(n), 4), w = sample(1:4, n, TRUE),
                    g = sample(c("a", "b", "c"), n, TRUE), site = sample(101:115, n, TRUE))
eta <- with(table, sin(6 * x) * (1 + (g == "b") / 2) * 0.6 + 0.4 * x * sqrt(z) + rnorm(15, 0, 0.3)[site - 100])
table <- within(table, {
  normal <- round(eta + rnorm(n, 0, 0.5 / sqrt(w)), 4)
  count <- rpois(n, exp(1 + eta))
  wide <- rnbinom(n, 4, mu = exp(1 + eta))
  amount <- signif(rgamma(n, 3 * w, 3 * w / exp(eta)), 5)
  event <- rbinom(n, 1, pnorm(eta))
  loss <- signif(rTweedie(exp(eta), 1.4, 1), 5)
})
write.csv(table, "table.csv", row.names = FALSE, quote = FALSE)
table <- transform(table, g = factor(g), site = factor(site))

case <- function(ours, family, theirs, r_family, weighted = FALSE, stiff = NULL) {
  table$prior <- if (weighted) table$w else rep(1, n)
  from <- function(start) gam(theirs, r_family, table, prior, method = "REML", in.out = start,
                              control = gam.control(scale.est = "pearson", newton = list(conv.tol = 1e-9)))
  fit <- from(NULL)
  # Where the criterion has several peaks, start again with each of these penalties stiff, and keep the best.
  for (j in stiff) {
    other <- from(list(sp = replace(fit$sp, j, 1e9), scale = fit$sig2))
    if (other$gcv.ubre < fit$gcv.ubre - 1e-3) fit <- other
  }
  curves <- !sapply(fit$smooth, inherits, "random.effect")
  band <- predict(fit, table[1:8, ], se.fit = TRUE)
  numbers <- function(x) paste0("[", paste(signif(x, 7), collapse = ", "), "]")
  sprintf('{"formula": "%s", "family": "%s", "weighted": %s, "total": %s, "edf": %s, "pvalue": %s, "eta": %s, "eta_se": %s, "shape": %s}',
          ours, family, tolower(weighted), numbers(sum(fit$edf)), numbers(summary(fit)$edf[curves]), numbers(summary(fit)$s.pv[curves]),
          numbers(band$fit), numbers(band$se.fit / sqrt(fit$sig2)),
          if (is.null(fit$family$getTheta)) "[]" else numbers(fit$family$getTheta(TRUE)))
}
cases <- c(
  case("normal ~ s(x) + s(z, k=6)", "Gaussian()", normal ~ s(x, bs = "cr") + s(z, bs = "cr", k = 6), gaussian(), TRUE),
  case("normal ~ g + s(x, by=g)", "Gaussian()", normal ~ g + s(x, bs = "cr", by = g), gaussian()),
  case("normal ~ s(x, by=z)", "Gaussian()", normal ~ s(x, bs = "cr", by = z), gaussian()),
  case("normal ~ 0 + s(x, bs='cc', k=7)", "Gaussian()", normal ~ 0 + s(x, bs = "cc", k = 7), gaussian()),
  case("count ~ te(x, z, k=[6, 4])", "Poisson()", count ~ te(x, z, k = c(6, 4)), poisson()),
  case("count ~ te(x, z, bs=['cc', 'cr'])", "Poisson()", count ~ te(x, z, bs = c("cc", "cr")), poisson()),
  case("count ~ s(x) + (1 | site)", "Poisson()", count ~ s(x, bs = "cr") + s(site, bs = "re"), poisson()),
  case("count ~ s(x) + (z || site)", "Poisson()", count ~ s(x, bs = "cr") + s(site, bs = "re") + s(site, z, bs = "re"), poisson()),
  case("count ~ s(x) + s(z) | site", "Poisson()", count ~ site + s(x, bs = "cr") + s(z, bs = "cr"), poisson()),
  case("count ~ s(x)", "Poisson(link='identity')", count ~ s(x, bs = "cr"), poisson("identity")),
  case("wide ~ s(x) + s(z)", "QuasiPoisson()", wide ~ s(x, bs = "cr") + s(z, bs = "cr"), quasipoisson()),
  case("wide ~ s(x) + s(z)", "NegativeBinomial()", wide ~ s(x, bs = "cr") + s(z, bs = "cr"), nb()),
  case("wide ~ s(x) | site", "NegativeBinomial()", wide ~ site + s(x, bs = "cr"), nb()),
  case("amount ~ s(x) + s(z)", "Gamma(link='log')", amount ~ s(x, bs = "cr") + s(z, bs = "cr"), Gamma("log"), TRUE, stiff = 2),
  case("amount ~ s(x)", "InverseGaussian(link='log')", amount ~ s(x, bs = "cr"), inverse.gaussian("log")),
  case("event ~ s(x) + s(z)", "Binomial(link='probit')", event ~ s(x, bs = "cr") + s(z, bs = "cr"), binomial("probit")),
  case("loss ~ s(x) + s(z)", "Tweedie()", loss ~ s(x, bs = "cr") + s(z, bs = "cr"), tw())
)
writeLines(c("[", paste(cases, collapse = ",\n"), "]"), "answers.json")
