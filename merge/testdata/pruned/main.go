// This program has a method that nothing calls, which the linker should leave out.
package main

import (
	"fmt"

	"github.com/safereconcile/safereconcile/merge"
	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

type spec struct{ Name string }

func (spec) String() string { return "text of a method that is called" }
func (spec) Unused() string { return "text of a method that is never called" }

func main() {
	fmt.Println(merge.Overlay(spec{}, spec{}))
	fmt.Println(merge.Patch(spec{}, nil))
	fmt.Println(mergocompat.Merge(&spec{}, spec{}))
}
