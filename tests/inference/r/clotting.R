# Prints the table `R` of ../test_clotting.py. It needs the sandwich package.
library(sandwich)

rows <- data.frame(
  time = c(118, 58, 42, 35, 27, 25, 21, 19, 18, 69, 35, 26, 21, 18, 16, 13, 12, 12),
  conc = rep(c(5, 10, 15, 20, 30, 40, 60, 80, 100), 2),
  lot = rep(c("one", "two"), each = 9)
)
tight <- glm.control(epsilon = 1e-14, maxit = 100)
fit <- glm(time ~ lot * log(conc), Gamma(), rows, control = tight)
X <- model.matrix(fit)

# confint() interpolates a coarse profile, so solve for each limit instead.
profile_limit <- function(j, side) {
  excess <- function(value) {
    held <- glm.fit(X[, -j], rows$time, offset = value * X[, j], family = Gamma(), mustart = fitted(fit), control = tight)
    (held$deviance - deviance(fit)) / summary(fit)$dispersion - qchisq(0.95, 1)
  }
  uniroot(excess, coef(fit)[j] + side * c(1, 3) * sqrt(vcov(fit)[j, j]), tol = 1e-15)$root
}

listed <- function(items) paste0("[", paste(items, collapse = ", "), "]")
numbers <- function(values) listed(sprintf("%.9g", values))
show <- function(name, text) cat(sprintf('    "%s": %s,\n', name, text))

for (kind in c("deviance", "pearson", "working", "response")) {
  show(paste0("resid_", kind), numbers(residuals(fit, kind)[1:5]))
}
show("leverage", numbers(hatvalues(fit)[1:5]))
show("cooks_distance", numbers(cooks.distance(fit)[1:5]))
for (k in c(0, 1, 3)) show(paste0("bse_hc", k), numbers(sqrt(diag(vcovHC(fit, paste0("HC", k))))))
show("bse_cluster", numbers(sqrt(diag(vcovCL(fit, rows$conc, type = "HC0")))))
show("profile", listed(sapply(1:4, function(j) numbers(c(profile_limit(j, -1), profile_limit(j, 1))))))
show("anova", numbers(anova(fit)$Deviance[-1]))
show("drop1", numbers(drop1(fit)$Deviance[-1]))
