package main

// #include <stdio.h>
// #include <sys/auxv.h>
// static void save(void) {
//     FILE *file = fopen("c", "w");
//     if (getauxval(AT_PAGESZ) && getauxval(AT_SYSINFO_EHDR)) fputs("12345", file);
//     fclose(file);
// }
import "C"

func inC() { C.save() }
