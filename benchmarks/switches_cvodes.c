/* The two jobs of switches.py in C, for CVODES of SUNDIALS 7. One solver object serves all rows. */

#include <cvodes/cvodes.h>
#include <nvector/nvector_serial.h>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunmatrix/sunmatrix_dense.h>
#include <sunnonlinsol/sunnonlinsol_fixedpoint.h>

#define AT(vector, i) NV_Ith_S(vector, i)

typedef struct {
    SUNContext context;
    N_Vector x;
    void *memory;
    SUNMatrix matrix;
    SUNLinearSolver linear;
    SUNNonlinearSolver iteration;
} Solver;

/* Neither job is stiff, so both use Adams's methods: with Newton's iteration, or else with fixed-point iteration. */
static Solver create(CVRhsFn rates, double rtol, double atol, int newton) {
    Solver s = {0};
    SUNContext_Create(SUN_COMM_NULL, &s.context);
    s.x = N_VNew_Serial(2, s.context);
    N_VConst(0, s.x);
    s.memory = CVodeCreate(CV_ADAMS, s.context);
    CVodeInit(s.memory, rates, 0, s.x);
    CVodeSStolerances(s.memory, rtol, atol);
    if (newton) {
        s.matrix = SUNDenseMatrix(2, 2, s.context);
        s.linear = SUNLinSol_Dense(s.x, s.matrix, s.context);
        CVodeSetLinearSolver(s.memory, s.linear, s.matrix);
    } else {
        s.iteration = SUNNonlinSol_FixedPoint(s.x, 0, s.context);
        CVodeSetNonlinearSolver(s.memory, s.iteration);
    }
    return s;
}

static void destroy(Solver s) {
    CVodeFree(&s.memory);
    SUNNonlinSolFree(s.iteration);
    SUNLinSolFree(s.linear);
    SUNMatDestroy(s.matrix);
    N_VDestroy(s.x);
    SUNContext_Free(&s.context);
}

static int dosed_rates(double t, N_Vector x, N_Vector rates, void *data) {
    const double *p = data, ka = p[0], vmax = p[1], km = p[2];
    AT(rates, 0) = -ka * AT(x, 0);
    AT(rates, 1) = ka * AT(x, 0) - vmax * AT(x, 1) / (km + AT(x, 1));
    return 0;
}

void doses(int rows, double *theta, double rtol, double atol, int newton, double *result) {
    Solver s = create(dosed_rates, rtol, atol, newton);
    for (int row = 0; row < rows; row++) {
        double t;
        N_VConst(0, s.x);
        CVodeSetUserData(s.memory, theta + 3 * row);
        for (int dose = 0; dose < 20; dose++) {
            AT(s.x, 0) += 100;
            CVodeReInit(s.memory, 0, s.x);
            CVode(s.memory, 12, s.x, &t, CV_NORMAL);
        }
        result[row] = AT(s.x, 1);
    }
    destroy(s);
}

static int ball_rates(double t, N_Vector x, N_Vector rates, void *data) {
    const double *p = data, g = p[0], c = p[1];
    AT(rates, 0) = AT(x, 1);
    AT(rates, 1) = -g - c * AT(x, 1);
    return 0;
}

static int ball_sensitivities(int count, double t, N_Vector x, N_Vector rates, N_Vector *d, N_Vector *d_rates,
                              void *data, N_Vector scratch1, N_Vector scratch2) {
    const double c = ((double *)data)[1], direct[] = {-1, -AT(x, 1), 0};
    for (int j = 0; j < count; j++) {
        AT(d_rates[j], 0) = AT(d[j], 1);
        AT(d_rates[j], 1) = direct[j] - c * AT(d[j], 1);
    }
    return 0;
}

static int height(double t, N_Vector x, double *guard, void *data) {
    *guard = AT(x, 0);
    return 0;
}

/* Each row of the result is the height at t = 3, and then its derivatives in g, c and e. */
void ball(int rows, double *theta, double rtol, double atol, int newton, double *result) {
    Solver s = create(ball_rates, rtol, atol, newton);
    N_Vector *d = N_VCloneVectorArray(3, s.x);
    SUNNonlinearSolver iteration = newton ? NULL : SUNNonlinSol_FixedPointSens(4, s.x, 0, s.context);
    int falling = -1;
    double p[3];
    CVodeSetUserData(s.memory, p);
    for (int j = 0; j < 3; j++) N_VConst(0, d[j]);
    CVodeSensInit(s.memory, 3, CV_SIMULTANEOUS, ball_sensitivities, d);
    CVodeSensEEtolerances(s.memory);
    if (iteration) CVodeSetNonlinearSolverSensSim(s.memory, iteration);
    CVodeRootInit(s.memory, 1, height);
    CVodeSetRootDirection(s.memory, &falling);
    for (int row = 0; row < rows; row++) {
        for (int j = 0; j < 3; j++) p[j] = theta[3 * row + j];
        double g = p[0], c = p[1], e = p[2], t = 0;
        AT(s.x, 0) = 1, AT(s.x, 1) = 0;
        for (int j = 0; j < 3; j++) N_VConst(0, d[j]);
        for (;;) {
            CVodeReInit(s.memory, t, s.x);
            CVodeSensReInit(s.memory, CV_SIMULTANEOUS, d);
            int status = CVode(s.memory, 3, s.x, &t, CV_NORMAL);
            CVodeGetSens(s.memory, &t, d);
            if (status != CV_ROOT_RETURN) break;
            double before = AT(s.x, 1), after = -e * before;
            for (int j = 0; j < 3; j++) {
                double delay = -AT(d[j], 0) / before;
                AT(d[j], 0) = -after * delay;
                AT(d[j], 1) = -e * (AT(d[j], 1) - (g + c * before) * delay) - (j == 2) * before + (g + c * after) * delay;
            }
            AT(s.x, 1) = after;
        }
        result[4 * row] = AT(s.x, 0);
        for (int j = 0; j < 3; j++) result[4 * row + 1 + j] = AT(d[j], 0);
    }
    N_VDestroyVectorArray(d, 3);
    SUNNonlinSolFree(iteration);
    destroy(s);
}
