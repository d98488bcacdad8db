/* An STM32F103ZE, which maps its flash at 0 when it boots from it. */
MEMORY
{
    FLASH : ORIGIN = 0x00000000, LENGTH = 512K
    RAM : ORIGIN = 0x20000000, LENGTH = 64K
}
