// Indexes orders, then prints what the runtime says of its heap and waits.
package main

import (
	"fmt"
	"runtime"
	"time"
)

func main() {
	orders := map[string][]string{}
	for id := 0; id < 600000; id++ {
		orders[fmt.Sprint("order-", id)] = []string{fmt.Sprint("customer-", id%5000), fmt.Sprint("s", id)}
	}
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fmt.Printf("{\"in_use\": %d, \"mapped\": %d}\n", stats.HeapInuse, stats.HeapSys+stats.StackSys)
	time.Sleep(time.Hour)
	runtime.KeepAlive(orders)
}
