"""The literature's models of ../shared/reference/evidence.json, written as a user would write them."""

import numpy as np
import pandas as pd
import pymc as pm

from tests.shared import REFERENCE


def radiata(data, name):
    c = data[{"M1": "x", "M2": "z"}[name]]
    tau = pm.Gamma("tau", 3, 180_000)
    a, b = pm.Normal("a", 3000, tau=0.06 * tau), pm.Normal("b", 185, tau=6 * tau)
    pm.Normal("y", a + b * (c - c.mean()).to_numpy(), tau=tau, observed=data.y)


def pima(data, name):
    x = data[["npreg", "glu", "bmi", "ped"] + ["age"] * (name == "M2")]
    z = ((x - x.mean()) / x.std()).to_numpy()
    intercept, slopes = pm.Normal("intercept", 0, 10), pm.Normal("slopes", 0, 10, shape=z.shape[1])
    pm.Bernoulli("y", logit_p=intercept + z @ slopes, observed=data.y)


def turtles(data, name):
    eta = pm.Normal("a0", 0, 10**0.5) + pm.Normal("a1", 0, 10**0.5) * data.x.to_numpy()
    if name == "H1":
        s2 = pm.HalfFlat("s2")
        pm.Potential("s2_prior", -2 * pm.math.log1p(s2))
        eta += pm.Normal("b", 0, pm.math.sqrt(s2), shape=31)[data.clutch.to_numpy() - 1]
    pm.Bernoulli("y", pm.math.invprobit(eta), observed=data.y)


def sleep(data, name):
    sd = pm.math.exp(pm.Flat("log_s2") / 2)
    priors = {
        "H0": lambda: 0,
        "H1": lambda: pm.Cauchy("delta", 0, 0.5**0.5),
        "Hplus": lambda: pm.HalfCauchy("delta", 0.5**0.5),
    }
    pm.Normal("d", priors[name]() * sd, sd, observed=data.drug2 - data.drug1)


def eight_schools(data, name):
    theta = mu = pm.Normal("mu", 0, 5)
    if name == "hierarchical":
        theta = pm.Normal("theta", mu, pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, data.sigma.to_numpy(), observed=data.y)


def nodal(data, name):
    columns = [
        "",
        "age",
        "log_acid",
        "xray",
        "size",
        "grade",
        "log_acid size",
        "log_acid xray size",
        "log_acid xray size grade",
    ]
    x = data.assign(one=1.0, log_acid=np.log(data.acid))[["one", *columns[int(name[1]) - 1].split()]].to_numpy()
    pm.Bernoulli("y", pm.math.invprobit(x @ pm.Normal("b", 0.75, 5, shape=x.shape[1])), observed=data.ssln)


def galaxies(data, name):
    k = int(name[1])
    w, mu, s2 = pm.Dirichlet("w", np.ones(k)), pm.Normal("mu", 20, 10, shape=k), pm.InverseGamma("s2", 3, 20)
    pm.NormalMixture("y", w, mu, pm.math.sqrt(s2), observed=data.velocity_km_s / 1000)


def hier_normal(data, name):
    mu = pm.Normal("mu", 0, 1) if name == "H1" else 0
    theta = pm.Normal("theta", mu, pm.math.sqrt(pm.InverseGamma("t2", 1, 1)), shape=len(data))
    pm.Normal("y", theta, 1, observed=data.y)


def attitude(data, name):
    mean, s2 = pm.Flat("a"), pm.math.exp(pm.Flat("log_s2"))
    if name != "null":
        x = data.drop(columns="rating") if name == "full" else data[name.split("_")]
        x = (x - x.mean()).to_numpy()
        g = pm.InverseGamma("g", 0.5, 1 / 16)
        mean += x @ pm.MvNormal("b", np.zeros(x.shape[1]), cov=len(x) * g * s2 * np.linalg.inv(x.T @ x))
    pm.Normal("y", mean, pm.math.sqrt(s2), observed=data.rating)


def race_dolls(data, name):
    p = pm.Beta("p", 1, 1, shape=2 if name == "H1" else ())
    pm.Binomial("same", (data.same_race_doll + data.other_race_doll).to_numpy(), p, observed=data.same_race_doll)


def mendel_peas(data, name):
    p = 0.75 if name == "H0" else pm.math.invlogit(pm.Logistic("logit_p", np.log(3), 0.5))
    pm.Binomial("giant", 925, p, observed=data.giant)


def coal(data, name):
    rate = pm.Exponential("early", 1)
    if name == "changepoint":
        rate = pm.math.switch(np.arange(1, 113) <= pm.DiscreteUniform("k", 1, 111), rate, pm.Exponential("late", 1))
    pm.Poisson("count", rate, observed=data["count"])


SHARED_IMPROPER = {"sleep": ["log_s2"], "attitude": ["a", "log_s2"]}


def build(case, name):
    with pm.Model() as model:
        globals()[case["id"]](pd.read_csv(REFERENCE / case["data"]), name)
    return model


def potentials(model):
    return {potential.name: "prior" for potential in model.potentials}
