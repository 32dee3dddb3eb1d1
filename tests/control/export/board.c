/* Swings a simulated pendulum up on a bare Cortex-M7, and prints "name value" lines through semihosting. */
#include <math.h>
#include <stdint.h>

#include "swing.h"

#define STEPS 200
#define PAINT 0xDEADBEEFu
/* The board's timer runs at 25 MHz, and under `-icount shift=0` an instruction takes a nanosecond. */
#define INSTRUCTIONS_PER_TICK 40
#define TIMER ((volatile uint32_t *)0x40000000)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
enum { TIMER_CONTROL, TIMER_VALUE, TIMER_RELOAD };
enum { HOST_WRITE = 0x04, HOST_EXIT = 0x18, EXIT_NORMALLY = 0x20026 };

extern uint32_t data_source[], data_start[], data_end[], bss_end[], stack_top[], flash_used[];
static swing_agent agent;

static void ask_host(uint32_t request, const void *argument) {
    register uint32_t r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(const char *name, uint32_t value) {
    char text[16] = {0}, *digit = text + 14;
    *digit = '\n';
    do *--digit = (char)('0' + value % 10); while (value /= 10);
    *--digit = ' ';
    ask_host(HOST_WRITE, name);
    ask_host(HOST_WRITE, digit);
}

/* A mass of 1.1, a length of 0.9 and a damping of 0.03, none of which the agent is told. Velocity Verlet. */
static void simulate(double *angle, double *speed, double torque) {
    const double h = SWING_PERIOD / 100;
    for (int i = 0; i < 100; ++i) {
        *angle += h / 2 * *speed;
        *speed += h * (15 / 0.9 * sin(*angle) + 3 * torque / (1.1 * 0.81) - 0.03 * *speed);
        *angle += h / 2 * *speed;
    }
}

static void __attribute__((noinline)) run(void) {
    double angle = 3.0, speed = 0, torque;
    uint32_t first = 0, total = 0, worst = 0, *deepest = bss_end;
    int status = -1;
    TIMER[TIMER_RELOAD] = UINT32_MAX;
    TIMER[TIMER_CONTROL] = 1;
    swing_reset(&agent);
    for (int step = 0; step < STEPS; ++step) {
        const double observation[] = {cos(angle), sin(angle), speed};
        const uint32_t began = TIMER[TIMER_VALUE];
        status = swing_act(&agent, observation, &torque);
        const uint32_t ticks = began - TIMER[TIMER_VALUE];
        total += ticks;
        if (step == 0) first = ticks;
        else if (ticks > worst) worst = ticks;
        simulate(&angle, &speed, torque);
    }
    while (*deepest == PAINT) ++deepest;
    print("upright", cos(angle) > 0.99 && fabs(speed) < 0.5);
    print("status", (uint32_t)status);
    print("flash_bytes", (uint32_t)flash_used);
    print("static_bytes", 4 * (uint32_t)(bss_end - data_start));
    print("stack_bytes", 4 * (uint32_t)(stack_top - deepest));
    print("first_step_instructions", first * INSTRUCTIONS_PER_TICK);
    print("mean_instructions", total / STEPS * INSTRUCTIONS_PER_TICK);
    print("worst_later_instructions", worst * INSTRUCTIONS_PER_TICK);
}

static void start(void) {
    volatile uint32_t *word = data_start;
    for (const uint32_t *source = data_source; word < data_end;) *word++ = *source++;
    while (word < bss_end) *word++ = 0;
    while ((uintptr_t)(word + 64) < (uintptr_t)stack_top) *word++ = PAINT;
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb; isb");
    run();
    ask_host(HOST_EXIT, (const void *)EXIT_NORMALLY);
}

static void fault(void) {
    print("fault", 1);
    ask_host(HOST_EXIT, 0);
}

static const struct { uint32_t *stack; void (*handlers[3])(void); } vectors __attribute__((section(".vectors"), used)) = {
    stack_top, {start, fault, fault}};
