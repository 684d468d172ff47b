package explore

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A move is written as a letter for its op, its object, and then those that are
// set of ":choice", "@during.at" and "+" for after.
var moveSyntax = regexp.MustCompile(`^([a-z])(\d{1,6})(?::(\d{1,6}))?(?:@(\d{1,6})\.(\d{1,6})(\+)?)?$`)

func encode(plan []Move) string {
	words := make([]string, len(plan))
	for i, m := range plan {
		words[i] = fmt.Sprintf("%c%d", 'a'+m.Op, m.Object)
		if m.Choice > 0 {
			words[i] += fmt.Sprintf(":%d", m.Choice)
		}
		if m.At > 0 {
			words[i] += fmt.Sprintf("@%d.%d", m.During, m.At)
		}
		if m.After {
			words[i] += "+"
		}
	}
	return strings.Join(words, ",")
}

func decode(code string) ([]Move, error) {
	var plan []Move
	for _, word := range strings.Split(code, ",") {
		parts := moveSyntax.FindStringSubmatch(word)
		if parts == nil {
			return nil, fmt.Errorf("%.20q is not a move", word)
		}
		number := func(i int) int {
			n, _ := strconv.Atoi(parts[i]) // A part is digits, or absent for zero.
			return n
		}
		m := Move{Op(word[0] - 'a'), number(2), number(3), number(4), number(5), parts[6] != ""}
		if m.Op >= opCount || m.At > 0 && !m.Op.canWait() || m.At == 0 && m.Op.isFault() {
			return nil, fmt.Errorf("%q is not a move", word)
		}
		plan = append(plan, m)
	}
	return plan, nil
}
