/* Functions that came after glibc 2.17. Workloads link, and the scenarios that call none of them run. */
__attribute__((weak)) int _Fork(), close_range(), closefrom(), execveat();
