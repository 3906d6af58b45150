# Writes table.csv and answers.json. Run it from this folder: Rscript answers.R
suppressMessages({
  library(car)
  library(jsonlite)
  library(MASS)
  library(sandwich)
  library(splines)
  library(statmod)
})

set.seed(1)
n <- 60
d <- data.frame(
  x = round(runif(n, 1, 5), 3), z = round(rnorm(n), 3), w = round(runif(n, 0.5, 2), 2),
  a = sample(c("east", "north", "south"), n, TRUE), b = sample(c("no", "yes"), n, TRUE), id = rep(1:12, 5)
)
d$y <- rnbinom(n, mu = exp(0.4 * d$x), size = 3)
d$cost <- round(rgamma(n, 3, exp(-0.2 * d$x)), 2)
write.csv(d, "table.csv", row.names = FALSE, quote = FALSE)
tight <- glm.control(1e-12, 200)

# Each right-hand side as glmfast writes it, then as R does if that differs.
terms <- list(
  "a:b", "a:b - 1", "x:a + b - 1", "a:x + b:x", "x + a:x:z", "(a + b) / x", "a / (b + x)", "a * b / x",
  "x %in% a", "(x + z) %in% a", "x %in% (a + b)", "a * x %in% b", "z:x %in% a", "a + b %in% a",
  "(a + b + x)^2 - b:a", "(a + x) * (a + z)", "a * x - a", "x - 1 + 1", "0 + x - 0", "-x + z", "I(-x^2)", "I(2^-x)",
  "x + offset(z / 5) + offset(log(w))", "I((x - mean(x))^2)", "log(x, 10)", "poly(x, 2) * poly(z, 2)", "bs(x, df=6)",
  "I((x > 3) & (z < 0))",
  c("bs(x, knots=[4, 2, 3])", "bs(x, knots = c(4, 2, 3))"),
  c("bs(x, knots=3)", "bs(x, knots = 3)"),
  c("cr(x, knots=[2, 3], constraints='center')", "ns(x, knots = c(2, 3))"),
  c("cr(x, df=4, constraints='center')", "ns(x, df = 4)"),
  c("C(x > 3):z", "I(x > 3):z"),
  c("np.where(x > 3, z, 0) + np.minimum(x, 3)", "ifelse(x > 3, z, 0) + pmin(x, 3)"),
  c("pd.cut(x, [0, 2, 4, 5])", "cut(x, c(0, 2, 4, 5))"),
  c("I(a in ['east', 'south'])", "I(a %in% c('east', 'south'))")
)
formulas <- lapply(terms, function(each) {
  fit <- glm(as.formula(paste("y ~", tail(each, 1))), poisson, d)  # a tighter epsilon would also hide aliased columns
  list(rank = fit$rank, deviance = deviance(fit))
})
names(formulas) <- sapply(terms, head, 1)

fits <- list(
  poisson = glm(y ~ a + x, poisson, d, offset = log(w), control = tight),
  gamma = glm(cost ~ a + x, Gamma("log"), d, weights = w, control = tight),
  quasipoisson = glm(y ~ a + x, quasipoisson, d, control = tight),
  negative_binomial = glm.nb(y ~ a + x, d, control = tight),
  tweedie = glm(y ~ a + x, tweedie(1.5, 0), d, control = tight),
  binomial = glm(cbind(y, id) ~ a + x, binomial, d, control = tight)
)
results <- lapply(fits, function(fit) {
  test <- if (summary(fit)$dispersion == 1) "Chisq" else "F"
  lapply(list(
    params = coef(fit), bse = coef(summary(fit))[, 2], pvalues = coef(summary(fit))[, 4],
    dispersion = summary(fit)$dispersion, conf_int = t(confint.default(fit)),
    eta_se = predict(fit, d[1:3, ], se.fit = TRUE)$se.fit,
    standardised = rstandard(fit)[1:3], cooks_distance = cooks.distance(fit)[1:3],
    hc3 = sqrt(diag(vcovHC(fit))), cluster = sqrt(diag(vcovCL(fit, d$id))),
    cluster_hc1 = sqrt(diag(vcovCL(fit, d$id, type = "HC1"))),
    wald = rev(linearHypothesis(fit, "anorth = asouth", test = test))[2, 1],
    anova = rev(suppressWarnings(anova(fit, test = test)))[-1, 1], drop1 = drop1(fit)$Deviance[-1]
  ), as.vector)
})
write_json(list(formulas = formulas, results = results), "answers.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
