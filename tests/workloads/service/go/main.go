// PROGRAM PIPE: once the named pipe is open, writes 4 MiB and copies them to a second file.
package main

import (
	"io"
	"os"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	_, err := os.Open(os.Args[1])
	check(err)
	check(os.WriteFile("first", make([]byte, 4<<20), 0600))
	from, err := os.Open("first")
	check(err)
	to, err := os.Create("second")
	check(err)
	// Between files, this is copy_file_range.
	_, err = io.Copy(to, from)
	check(err)
}
