// The posterior of posteriordb's hudson_lynx_hare-lotka_volterra, at that model's solver tolerances.
functions {
  vector rates(real t, vector x, real alpha, real beta, real gamma, real delta) {
    return [(alpha - beta * x[2]) * x[1], (delta * x[1] - gamma) * x[2]]';
  }
}
data {
  int rows;
  array[rows] real t;
  array[rows] vector[2] y;
}
parameters {
  real<lower=0> alpha, beta, gamma, delta;
  vector<lower=0>[2] start, s;
}
model {
  array[rows - 1] vector[2] x = ode_rk45_tol(rates, start, t[1], t[2:], 1e-5, 1e-3, 500, alpha, beta, gamma, delta);
  [alpha, gamma] ~ normal(1, 0.5);
  [beta, delta] ~ normal(0.05, 0.05);
  start ~ lognormal(log(10), 1);
  s ~ lognormal(-1, 1);
  for (i in 1:2) {
    y[:, i] ~ lognormal(log(append_array({start[i]}, x[:, i])), s[i]);
  }
}
