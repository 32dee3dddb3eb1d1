/* The part of QEMU's MPS2 AN500 board that a small Cortex-M7 has. What does not fit fails to link. */
MEMORY {
    flash (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) . = ALIGN(8); } > flash
    .data : { data_start = .; *(.data*) . = ALIGN(8); data_end = .; } > ram AT > flash
    .bss : { *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; } > ram
    data_source = LOADADDR(.data);
    flash_used = data_source + SIZEOF(.data);
    stack_top = ORIGIN(ram) + LENGTH(ram);
}
