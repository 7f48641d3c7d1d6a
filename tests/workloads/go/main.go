// PROGRAM return|exit|panic|kill|exec: writes 4 MiB itself, has two children write, and ends so.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	inC()
	check(os.WriteFile("go", make([]byte, 4<<20), 0600))
	for _, name := range []string{"one", "two"} {
		check(exec.Command("sh", "-c", "printf 12345 >"+name).Run())
	}
	for _, variable := range os.Environ() {
		fmt.Println(variable)
	}
	switch os.Args[1] {
	case "exit":
		// From a thread other than the first.
		runtime.LockOSThread()
		go os.Exit(3)
		select {}
	case "panic":
		panic("on purpose")
	case "kill":
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	case "exec":
		check(syscall.Exec("/bin/sh", []string{"sh", "-c", "exit 4"}, os.Environ()))
	}
}
