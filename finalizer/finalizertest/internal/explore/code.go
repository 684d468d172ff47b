package explore

import (
	"fmt"
	"strings"
)

// moveFormat has the fields of a Move, in order.
const moveFormat = "%c%d.%d@%d.%d:%t"

func encode(plan []Move) string {
	var words []string
	for _, m := range plan {
		words = append(words, fmt.Sprintf(moveFormat, m.Op, m.Object, m.Choice, m.During, m.At, m.After))
	}
	return strings.Join(words, ",")
}

func decode(code string) (plan []Move, err error) {
	for _, word := range strings.Split(code, ",") {
		var m Move
		_, err := fmt.Sscanf(word, moveFormat, &m.Op, &m.Object, &m.Choice, &m.During, &m.At, &m.After)
		playable := m.At == 0 && m.Op >= Restart && !m.Op.isFault() || m.At > 0 && m.Op >= Create && m.Op <= Crash
		if err != nil || !playable || min(m.Object, m.Choice, m.During) < 0 {
			return nil, fmt.Errorf("finalizertest: WithReplay: %.30q is not a move: copy the code from a failure", word)
		}
		plan = append(plan, m)
	}
	return plan, nil
}
