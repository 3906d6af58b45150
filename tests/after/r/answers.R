# Writes rows.csv and answers.json. Run it in this folder: Rscript answers.R
library(splines)
library(marginaleffects)
library(emmeans)
options(marginaleffects_numDeriv = NULL, marginaleffects_safe = FALSE)

set.seed(20)
n <- 240
rows <- data.frame(
  arm = sample(c("a", "b", "c"), n, TRUE, c(0.5, 0.3, 0.2)), sex = sample(c("f", "m"), n, TRUE),
  site = sample(sprintf("s%02d", 1:60), n, TRUE), region = sample(c("east", "west"), n, TRUE),
  age = round(runif(n, 20, 80), 1), dose = pmax(round(rnorm(n, 1, 2), 2), 0), years = round(runif(n, 0.2, 3), 2)
)
eta <- with(rows, -2 + 0.03 * age + 0.5 * (arm == "b") - 0.4 * (arm == "c") * (sex == "m") + 0.2 * sqrt(dose))
rows$event <- rbinom(n, 1, plogis(eta))
rows$visits <- rpois(n, rows$years * exp(eta + 1))
rows$cost <- round(rgamma(n, 4, 4 / exp(eta + 4)), 2)
write.csv(rows, "rows.csv", row.names = FALSE)

tight <- glm.control(1e-14, 100)
logit <- glm(event ~ arm * sex + ns(age, df = 3) + dose, binomial, rows, control = tight)
counts <- glm(visits ~ arm + sex * log(age) + offset(log(years)), poisson, rows, control = tight)
linear <- lm(cost ~ arm + age, rows)
figures <- function(x) as.matrix(as.data.frame(x)[intersect(c("estimate", "std.error", "conf.low", "conf.high", "p.value"), names(x))])
compared <- function(model, ...) figures(avg_comparisons(model, ..., numderiv = "richardson"))
averaged <- function(model, ...) figures(avg_predictions(model, type = "response", ..., numderiv = "richardson"))
at <- function(model, ...) datagrid(model = model, ..., grid_type = "counterfactual")
adjusted <- function(method) as.matrix(summary(pairs(emmeans(linear, "arm"), reverse = TRUE, adjust = method), infer = TRUE)[c("estimate", "SE", "lower.CL", "upper.CL", "p.value")])
curve <- emmeans(logit, "age", at = list(age = c(50, 25, 40, 75), arm = "b", sex = "m", dose = 1))
new <- c(5, 20.5, 44, 79, 120)
spline <- function(x, ...) list(columns = unname(predict(suppressWarnings(ns(x, ...)), new * max(x) / 80)[, , drop = FALSE]))
bands <- function(...) as.character(cut(rows$age, ...))

answers <- list(
  coefficients = unname(coef(logit)),
  difference = compared(logit, variables = "arm"),
  ratio = compared(logit, variables = "arm", comparison = "lnratioavg"),
  odds_ratio = compared(logit, variables = "arm", comparison = "lnoravg"),
  unit_ratio = averaged(counts, newdata = rbind(cbind(rows, up = 0), transform(rows, age = age + 1, up = 1)), by = "up", hypothesis = "log(b2 / b1) = 0"),
  by_sex = compared(logit, variables = "arm", by = "sex", comparison = "lnratioavg"),
  by_region = compared(logit, variables = "sex", by = "region", newdata = rows),
  at_ages = compared(logit, variables = "sex", by = "age", newdata = at(logit, age = c(30, 60))),
  slope_by_sex = compared(counts, variables = "age", by = "sex", comparison = "dydxavg", eps = 1e-3),
  slope_at = compared(counts, variables = "age", by = "age", comparison = "dydxavg", eps = 1e-3, newdata = at(counts, age = c(30, 60))),
  rate_difference = compared(counts, variables = "arm"),
  robust_ratio = compared(logit, variables = "arm", comparison = "lnratioavg", vcov = "HC0"),
  means = averaged(logit, variables = "arm"),
  means_by_sex = averaged(logit, variables = "arm", by = c("sex", "arm")),
  means_at = averaged(counts, variables = list(age = c(30, 60))),
  adjusted_means = as.matrix(summary(emmeans(linear, "arm"))[c("emmean", "SE", "lower.CL", "upper.CL")]),
  pairwise = sapply(c("tukey", "bonferroni", "sidak", "holm", "fdr", "none"), adjusted, simplify = FALSE),
  dose_response = as.matrix(summary(contrast(curve, "trt.vs.ctrl1", adjust = "none"), type = "response", infer = TRUE)[c("odds.ratio", "SE", "asymp.LCL", "asymp.UCL", "p.value")]),
  add1 = as.matrix(add1(counts, ~ . + dose + arm:sex + region, test = "LRT")[c("dose", "arm:sex", "region"), c("Df", "Deviance", "LRT", "Pr(>Chi)")]),
  splines = list(
    "ns(age, df=1)" = spline(rows$age, df = 1), "ns(age, df=2)" = spline(rows$age, df = 2), "ns(age, 6)" = spline(rows$age, 6),
    "ns(age, knots=[60, 30])" = spline(rows$age, knots = c(30, 60)),
    "ns(age, df=4, intercept=True)" = spline(rows$age, df = 4, intercept = TRUE),
    "ns(age, df=4, boundary_knots=[30, 70])" = spline(rows$age, df = 4, Boundary.knots = c(30, 70)),
    "ns(dose, df=4)" = spline(rows$dose, df = 4)
  ),
  bands = list(
    "cut(age, [0, 30, 45.5, inf])" = bands(c(0, 30, 45.5, Inf)), "cut(age, 4)" = bands(4),
    "cut(age, [20, 40, 60, 80], right=False, include_lowest=True)" = bands(c(20, 40, 60, 80), right = FALSE, include.lowest = TRUE),
    "cut(age, [-inf, 50.01, 50.04, 80], include_lowest=True)" = bands(c(-Inf, 50.01, 50.04, 80), include.lowest = TRUE),
    "cut(age, [0, 50, 99], labels=['young', 'old'])" = bands(c(0, 50, 99), labels = c("young", "old"))
  )
)
jsonlite::write_json(answers, "answers.json", digits = 12)
