"""The records of subjects whose arms, covariates and random effects are drawn already."""
