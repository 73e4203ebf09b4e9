/* Firmware for a battery at 42% and a thermal zone at 61 C, so that the kernel's own drivers make their files. */
DefinitionBlock ("", "SSDT", 2, "OFFRMP", "BOARD", 1)
{
    Device (\_SB.BAT0)
    {
        Name (_HID, EisaId ("PNP0C0A"))
        Name (_STA, 0x1F)
        Name (_BIF, Package () { 0, 10000, 10000, 1, 3700, 500, 200, 10, 10, "Test", "1", "LION", "Test" })
        Name (_BST, Package () { 1, 2000, 4200, 3700 })  /* discharging, with 4,200 of 10,000 mWh left */
    }

    ThermalZone (\_TZ.TZ00)  /* in tenths of a kelvin */
    {
        Name (_TMP, 3342)
        Name (_CRT, 3782)
    }
}
