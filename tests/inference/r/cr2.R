# Writes cr2.json: clubSandwich's CR2 errors, Satterthwaite tests and HTZ tests. Run it in this folder.
library(clubSandwich)

set.seed(1)
sizes <- c(3, 5, 8, 8, 12, 14, 20, 30)
site <- rep(seq_along(sizes), sizes)
n <- length(site)
effect <- rnorm(length(sizes), sd = 0.3)[site]
rows <- data.frame(site, arm = site %% 2, x = round(rexp(n), 3), z = round(rnorm(n), 3), w = sample(1:4, n, TRUE))
rows$amount <- round(rgamma(n, 3 * rows$w, 3 * rows$w) * exp(effect + 0.3 * rows$x), 3)
rows$count <- rpois(n, rows$w * exp(effect + 0.2 * rows$x))
rows$event <- rbinom(n, 1, plogis(effect + 0.5 * rows$z))

answers <- function(model, joint) {
  covariance <- vcovCR(model, rows$site, "CR2")
  tests <- coef_test(model, covariance, test = "Satterthwaite")
  both <- Wald_test(model, constrain_zero(joint), covariance, test = "HTZ")
  list(bse = tests$SE, df = tests$df_Satt, pvalues = tests$p_Satt, joint = c(both$Fstat, both$df_denom, both$p_val))
}

# The last weighted least-squares problem of a GLM, with its rows scaled to equal variance.
scaled <- function(model) {
  root <- sqrt(weights(model, "working"))
  X <- model.matrix(model) * root
  lm(drop(X %*% coef(model)) + residuals(model, "working") * root ~ 0 + X)
}

tight <- glm.control(1e-15, 200)
found <- list(
  linear = answers(lm(amount ~ arm + x + z, rows), 3:4),
  fixed_effects = answers(lm(amount ~ x + z + factor(site), rows), 2:3),
  even_weights = answers(glm(count ~ arm + I(site / 8), poisson, rows, control = tight), 2:3),
  poisson = answers(scaled(glm(count ~ arm + x + z, poisson, rows, offset = log(w), control = tight)), 3:4),
  gamma = answers(scaled(glm(amount ~ arm + x + z, Gamma("log"), rows, weights = w, control = tight)), 3:4),
  probit = answers(scaled(glm(event ~ arm + x + z, binomial("probit"), rows, control = tight)), 3:4)
)
made_with <- paste0(R.version.string, ", clubSandwich ", packageVersion("clubSandwich"))
jsonlite::write_json(list(made_with = made_with, rows = as.list(rows), answers = found), "cr2.json", digits = 12, auto_unbox = TRUE)
