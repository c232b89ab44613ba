// Parses and indexes orders, then prints what V8 says of its heap and waits.
const orders = new Map(), attachments = [];
for (let id = 0; id < 300000; id++) {
  const order = JSON.parse(JSON.stringify({ id, customer: `customer-${id % 5000}`, lines: [{ sku: `s${id}`, count: id % 7 }] }));
  orders.set(`order-${id}`, order);
  if (id % 1000 === 0) attachments.push(Buffer.alloc(64 * 1024, id % 251));
}
setTimeout(() => console.log(JSON.stringify(require("v8").getHeapStatistics())), 500);
setInterval(() => orders.size + attachments.length, 1000);
