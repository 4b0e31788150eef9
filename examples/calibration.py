"""Finds the rates of an epidemic from noisy daily counts, with `st.value_and_grad` and SciPy's minimiser."""

import numpy as np
from scipy.optimize import minimize

import symtrace as st


def daily_cases(rates, towns, days):
    """Towns on a ring infect their neighbours. They have fewer contacts while many are ill."""
    contact, recovery, travel = rates
    well, ill = np.ones(towns), np.zeros(towns)
    ill[0] = 0.01
    cases = np.empty((days, towns))
    for day in range(days):
        exposure = ill + travel * (np.roll(ill, 1) + np.roll(ill, -1) - 2 * ill)
        caution = 1 / (1 + ill / (ill + 0.05))
        cases[day] = contact * caution * exposure * well
        well -= cases[day]
        ill += cases[day] - recovery * ill
    return cases


def misfit(log_rates, observed):
    days, towns = observed.shape
    cases = daily_cases(np.exp(log_rates), towns, days)
    return np.mean((np.sqrt(cases + 1e-6) - np.sqrt(observed + 1e-6)) ** 2) * 1e4


def main():
    rng, truth = np.random.default_rng(0), np.array([0.5, 0.15, 0.02])
    objective = st.value_and_grad(misfit)
    print(f"true rates: {truth}")
    for towns, days in ((5, 90), (40, 300)):
        observed = daily_cases(truth, towns, days) * rng.lognormal(0, 0.05, (days, towns))
        fit = minimize(objective, np.log([0.4, 0.1, 0.05]), args=(observed,), jac=True, method="L-BFGS-B")
        print(f"{towns} towns, {days} days: {np.exp(fit.x).round(2)} after {fit.nfev} gradients")
    print(f"{len(objective.graphs)} graph")


if __name__ == "__main__":
    main()
