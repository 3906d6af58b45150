# Every enumeration that Python and the kernels share. enums.pyx exports them.

cpdef enum LinkKind:
    IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT, SQRT, INVERSE, INVERSE_SQUARED, NEGATIVE_INVERSE, POWER

cpdef enum LinkFunction:
    ETA_OF_MU, DETA, MU_OF_ETA, DMU, D2MU

cpdef enum FamilyKind:
    GAUSSIAN, BINOMIAL, POISSON, GAMMA, INVERSE_GAUSSIAN, NEGATIVE_BINOMIAL, TWEEDIE
    LOG_NORMAL, INVERSE_GAMMA, WEIBULL, WEDDERBURN, GAMMA_WITH_ZEROS

cpdef enum Structure:  # of a row with several predictors, which are listed beside each
    MULTINOMIAL  # one for each category, or for each but the first
    ORDINAL  # eta, and the thresholds below and above the row's category
    UNMIXED  # the mean's, and any of the log dispersion
    INFLATED  # the mean's, the logit of a structural zero, and any of the log dispersion
    HURDLE  # the same, with the logit of any zero

cpdef enum Want:  # which information matrix a sweep forms
    SCORE_ONLY, OBSERVED, EXPECTED
    CONVEX  # the observed information without the rows of negative curvature

cpdef enum Total:  # the numbers at the head of a sweep's sums
    # These add across chunks,
    DEVIANCE
    PEARSON
    MAGNITUDE  # the sum of W (eta^2 + unit), which sets the level of rounding noise
    # and these take the maximum.
    INVALID  # 1 once a row's eta is outside the valid range; the other sums are then unfinished
    MINUS_ETA_MIN
    ETA_MAX
    MOVEMENT  # the most that a step changed any row's eta, on that row's own scale
    OVERSHOOT  # the same, over the rows that the step carried away from their responses
    N_TOTALS

cpdef enum RowFigure:  # what Rows.figures can give for each row
    MEAN, ETA
    TERMS  # the first of the five in families.Terms
    N_ROW_FIGURES = 7

cpdef enum Curvature:  # how the observed information behaves
    GENERAL
    CANONICAL  # it is the expected information
    CONSTANT  # and does not depend on eta

cpdef enum Status:  # how a run of the loop ended
    CONVERGED
    OUT_OF_STEPS
    STALLED  # no step lowers the objective
    FLAT  # the objective has settled, but some row has not
    SADDLE  # the score is zero, but the objective curves down in some direction
    INVALID_START
    SINGULAR  # the columns look dependent
    SLOW  # converging no faster than a separated fit does
    BLOCKED  # the edge of the valid range is in the way, and there is nobody to ask for its rows
    MOVED  # the last two are for the loop's own use
    RETRY
