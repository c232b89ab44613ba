-- Keeps a list of two million boxed numbers alive across a major collection: 40 bytes for each.
import System.Mem (performMajorGC)

main :: IO ()
main = do
  let numbers = [1000 .. 2000999] :: [Int]
  print (length (filter even numbers))
  performMajorGC
  print (length numbers)
