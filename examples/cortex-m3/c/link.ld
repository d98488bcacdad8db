INCLUDE memory.x
ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : ALIGN(8) { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; } > RAM
}

data_image = LOADADDR(.data);
end = bss_end;
stack_top = ORIGIN(RAM) + LENGTH(RAM);
stack_floor = stack_top - 16K;
ASSERT(bss_end <= stack_floor, "the statics leave no room for the stack")
