// Robertson's stiff reactions, with all three species measured under log-normal noise.
functions {
  vector rates(real t, vector x, vector k) {
    real first = k[1] * x[1];
    real second = k[2] * square(x[2]);
    real third = k[3] * x[2] * x[3];
    return [third - first, first - second - third, second]';
  }
}
data {
  int rows;
  array[rows] real t;
  array[rows] vector[3] y;
}
parameters {
  vector<lower=0>[3] k;
  real<lower=0> s;
}
model {
  array[rows] vector[3] x = ode_bdf_tol(rates, [1, 0, 0]', 0, t, 1e-5, 1e-10, 5000, k);
  k ~ lognormal(log([0.1, 1e7, 1e4]), 2);
  s ~ lognormal(-2, 1);
  for (i in 1:3) {
    y[:, i] ~ lognormal(log(x[:, i]), s);
  }
}
