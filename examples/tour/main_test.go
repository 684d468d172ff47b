package main

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestTourShowsEachFaultAndItsFix(t *testing.T) {
	want := regexp.MustCompile(`^safe: .*
  without: 1 served, then the process dies: .*nil pointer dereference
  with:    2 served, and one error: .*nil pointer dereference.* at main\.containPanic.*
finalizer: .*
  without: cleaned up in the order \[network subnet address]
  with:    cleaned up in the order \[address subnet network]
merge: .*
  without: the container gets \[DEBUG=1]
  with:    the container gets \[DATA=/data DEBUG=1]
lazyinit: .*
  without: no credentials, and afterwards no credentials
  with:    no credentials, and afterwards a client
$`)
	// Standard error counts too, since a log line would bury the tour.
	output, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	if err != nil || !want.Match(output) {
		t.Errorf("got %v and\n%s\nwant\n%s", err, output, want)
	}
}
