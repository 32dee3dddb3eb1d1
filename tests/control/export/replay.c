/* Feeds a recorded episode to an exported controller named "plant", and prints what it does and believes.
 * A line of input holds the observation, the applied input, and for each disturbance and set-point two coming values. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "plant.h"

#define SHOWN (PLANT_STATES + PLANT_PARAMETERS)

static int read_numbers(double *values, int count) {
    for (int i = 0; i < count; ++i)
        if (scanf("%lf", values + i) != 1) return 0;
    return 1;
}

int main(void) {
    static plant_agent agent;
    double observation[PLANT_OUTPUTS], applied[PLANT_INPUTS], action[PLANT_INPUTS], values[SHOWN], errors[SHOWN];
    memset(&agent, 0xFF, sizeof agent);
    plant_reset(&agent);
    while (read_numbers(observation, PLANT_OUTPUTS) && read_numbers(applied, PLANT_INPUTS)) {
#if PLANT_DISTURBANCES && PLANT_SETPOINTS
        double coming[2], bad = NAN;
        for (int i = 0; i < PLANT_DISTURBANCES; ++i)
            if (!read_numbers(coming, 2) || plant_set_disturbance(&agent, i, coming, 2)) return 1;
        for (int i = 0; i < PLANT_SETPOINTS; ++i)
            if (!read_numbers(coming, 2) || plant_set_setpoint(&agent, i, coming, 2)) return 1;
        if (!plant_set_setpoint(&agent, 0, &bad, 1) || !plant_set_setpoint(&agent, PLANT_SETPOINTS, coming, 2)) return 2;
#endif
        if (plant_set_applied(&agent, applied)) return 3;
        printf("%d", plant_act(&agent, observation, action));
        plant_estimate(&agent, values, errors);
        for (int i = 0; i < PLANT_INPUTS; ++i) printf(" %.17g", action[i]);
        for (int i = 0; i < SHOWN; ++i) printf(" %.17g", values[i]);
        printf("\n");
    }
    return 0;
}
